"""A live audit. docs/watch.md describes it.

A source gives readings. The recorder's thread cuts them into segments and seals those in the
archive. The auditor judges each one as stored, so an offline audit of the folder sees the same.
"""
