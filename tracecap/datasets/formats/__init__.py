"""One module per foreign format. Each has `recognises` and `read`, and one line here.

The first that recognises a file's content reads it. Modules are imported as they are tried, so
opening a .npy never pays for the text or vendor libraries.
"""

from importlib import import_module

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile

# These are given the `ForeignFile`.
FILE_FORMATS = (
    "sidecapture",
    "npy",
    "rs_bin",
    "sigmf",
    "tek_isf",
    "tek_wfm",
    "lecroy_trc",
    "keysight_bin",
    "keysight_h5",
    "rigol_bin",
    "wav",
    "siglent_bin",
    "picoscope_mat",
    "prometheus",
)
# These are given the `Table` that was found in a text file.
TABLE_FORMATS = (
    "keysight_csv",
    "siglent_csv",
    "tek_csv",
    "rigol_csv",
    "lecroy_csv",
    "rs_csv",
    "picoscope_csv",
    "powersensor3",
    "dcgmi_dmon",
    "nvidia_dmon",
    "nvidia_smi",
    "gpu_table",
    "table",
)


def read_channels(source: ForeignFile) -> tuple[str, list[Channel]]:
    """The name of a file's format, and its channels."""
    if not source.head_text.strip():
        raise source.error("is empty")
    if source.head.startswith(b"version https://git-lfs"):
        raise source.error("is only a pointer to a large file; fetch it with `git lfs pull`")
    for name in FILE_FORMATS:
        module = import_module(f"{__name__}.{name}")
        if module.recognises(source):
            return name, module.read(source)

    from tracecap.datasets.text.layout import is_text, open_table

    if is_text(source):
        table = open_table(source)
        for name in TABLE_FORMATS:
            module = import_module(f"{__name__}.{name}")
            if module.recognises(table):
                return name, module.read(table)
    raise source.error(
        f"is in no format that tracecap reads (it starts {source.head[:8]!r}); "
        "docs/importing.md lists them, and a CSV export will do"
    )
