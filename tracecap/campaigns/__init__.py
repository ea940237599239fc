"""Campaigns: TOML lists of captures, which `simulate` renders and `capture` records."""

from tracecap.campaigns.schema import Campaign, PlannedCapture, load_campaign, plan_captures
