"""CodeCarbon's emissions.csv. `gpu_power` is in watts, and covers all `gpu_count` GPUs."""

from tracecap.datasets.channels.foreign_file import Channel
from tracecap.datasets.text import power, titles
from tracecap.datasets.text.clocks import find_clock
from tracecap.datasets.text.layout import Table
from tracecap.datasets.text.plan import ColumnPlan, read_table


def recognises(table: Table) -> bool:
    return all(table.find(key) for key in ("emissions", "gpu_power", "gpu_energy"))


def read(table: Table) -> list[Channel]:
    source, counts, runs = table.source, table.find("gpu_count"), table.find("run_id")
    gpus = set(counts.numbers.tolist()) if counts else set()
    if len(gpus) > 1:
        raise source.error("holds runs on different numbers of GPUs; keep the rows of one run")
    if runs and len(set(runs.cells)) > 1:
        source.assume("holds several runs, which are read as one machine's, one after another")
    source.assume("some CodeCarbon releases log the mean power since the run began; taken as it is")
    columns = [power.in_watts(column) for column in table.columns if titles.is_power(column)]
    plan = ColumnPlan(power.readings_of(table, columns), find_clock(table), "telemetry")
    channels = read_table(table, plan)
    for channel in channels:
        channel.meta["gpu_count"] = max(int(max(gpus, default=1)), 1)
    return channels
