"""Small files in every format, written from each format's description, all holding one signal.

Scales are never 1 and offsets never 0, and the codes go negative, so a reader that ignores any of
them gets other values.
"""

import io
import json
import struct
import wave
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import h5py
import numpy as np
import scipy.io

COUNT = 60
CODES = (np.arange(COUNT) * 37 % 201 - 100).astype(np.int16)
SCALE, OFFSET, INTERVAL_S = 0.02, -0.25, 2e-6
VOLTS = CODES * SCALE + OFFSET
TIMES_S = -4e-5 + np.arange(COUNT) * INTERVAL_S
WATTS = 300 + CODES * 1.25
START = datetime(2026, 3, 14, 9, 26, 53)
UNIX_START_S = 1773480413


def packed(size, *fields):
    """`size` zero bytes, with each (offset, layout, values...) packed in."""
    block = bytearray(size)
    for offset, layout, *values in fields:
        struct.pack_into(layout, block, offset, *values)
    return bytes(block)


def tek_isf(point_format="Y", order="MSB", name="Ch1"):
    data = (CODES + 1000).astype(">i2" if order == "MSB" else "<i2").tobytes()
    preamble = (
        f':WFMPRE:BYT_NR 2;BIT_NR 16;ENCDG BINARY;BN_FMT RI;BYT_OR {order};WFID "{name}, AC '
        f'coupling; 1 V/div";NR_PT {COUNT};PT_FMT {point_format};XUNIT "s";XINCR 2.0E-6;XZERO 0;'
        f'PT_OFF 0;YUNIT "V";YMULT {SCALE};YOFF 1000;YZERO {OFFSET};:CURVE #3{len(data)}'
    )
    return preamble.encode() + data


def tek_wfm(frames=1, order="<", storage=0):
    """Version 3. Frame n holds the codes plus n, between four samples of padding at each end."""
    extra, size = frames - 1, 2 * (COUNT + 8)
    extent = (0, 8, size - 8, size, size)
    header = packed(
        838,
        (0, "2s8s", b"\x0f\x0f" if order == "<" else b"\xf0\xf0", b":WFM#003"),
        (15, f"{order}Bi", 2, 838 + 54 * extra),
        (72, f"{order}I", extra),
        (78, f"{order}i", extra > 0),
        (122, f"{order}i", 2),
        (142, f"{order}I", 1),
        (168, f"{order}ddI20s", SCALE, OFFSET, 0, b"V"),
        (240, f"{order}ii", 0, storage),
        (488, f"{order}ddI20s", INTERVAL_S, 0.0, COUNT + 8, b"s"),
        (804, f"{order}i", UNIX_START_S),
        (818, f"{order}5I", *extent),
    )
    times = b"".join(packed(24, (20, f"{order}i", UNIX_START_S + n)) for n in range(1, frames))
    extents = packed(30, (10, f"{order}5I", *extent)) * extra
    rows = [np.pad(CODES + n, 4, constant_values=999).astype(f"{order}i2") for n in range(frames)]
    return header + times + extents + b"".join(row.tobytes() for row in rows) + bytes(8)


def lecroy_trc(order="<", segments=1, padding=0, user_text=b"probe on the 12 V rail"):
    data = np.append(np.tile(CODES, segments), np.zeros(padding)).astype(f"{order}i2").tobytes()
    times = b"".join(struct.pack(f"{order}dd", n, 0) for n in range(segments) if segments > 1)
    descriptor = packed(
        346,
        (0, "16s16s", b"WAVEDESC", b"LECROY_2_3"),
        (32, f"{order}HH5i", 1, order == "<", 346, len(user_text), 0, len(times), 0),
        (60, f"{order}i", len(data)),
        (116, f"{order}4i", len(data) // 2, 0, 0, COUNT * segments - 1),
        (144, f"{order}i", segments),
        (156, f"{order}ff", SCALE, -OFFSET),
        (176, f"{order}f", INTERVAL_S),
        (196, "48s48s", b"V", b"S"),
        (296, f"{order}d4Bh", 53.0, 26, 9, 14, 3, 2026),
    )
    body = descriptor + user_text + times + data
    return b"#9%09d" % len(body) + body


def keysight_bin(magic=b"AG10", buffers=1, segments=(0,), header_bytes=140):
    wide = magic.endswith(b"03")
    body = b""
    for segment in segments:
        fields = (header_bytes, 1, buffers, COUNT, 1, 0, 0, INTERVAL_S, 0, 2, 1)
        body += packed(header_bytes, (0, "<5If3d2I", *fields), (112, "<16sdI", b"1", 0, segment))
        for number in range(buffers):
            layout = "<IHHQ" if wide else "<IHHI"
            body += struct.pack(layout, struct.calcsize(layout), number + buffers, 4, 4 * COUNT)
            body += (VOLTS - number).astype("<f4").tobytes()
    return magic + struct.pack("<QI" if wide else "<II", len(body), len(segments)) + body


def keysight_h5(segments=1):
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        group = file.create_group("Waveforms/Channel 1")
        group.attrs.update(XInc=INTERVAL_S, YInc=SCALE, YOrg=OFFSET, YUnits=np.bytes_("Volt"))
        for n in range(segments):
            name = f"Channel 1 Seg{n + 1}Data" if segments > 1 else "Channel 1Data"
            group.create_dataset(name, data=CODES + n, compression="gzip")
    return content.getvalue()


def siglent_bin(version):
    """Through a 10x probe, with channel 2 alone switched on."""
    if version == 1:
        header = packed(
            0x800,
            (0x04, "<IIIdI", 1, 0, 0, 1.0, 8),
            (0x20, "<dI", SCALE * 2500, 7),
            (0x60, "<dI", -OFFSET / 10, 8),
            (0xF4, "<IdI", COUNT, 500.0, 9),
            (0x124, "<d", 10.0),
        )
        return header + (CODES + 128).astype("u1").tobytes()
    header = packed(
        0x1000,
        (0, "<6I", 4, 0x1000, 0, 1, 0, 0),
        (0x18, "<dI", 1.0, 8),
        (0x40, "<dI3I", SCALE * 7680 / 10, 8, 0, 1, 1),
        (0xE0, "<dI", -OFFSET / 10, 8),
        (0x1EC, "<IdI", COUNT, 500.0, 9),
        (0x24C, "<d", 10.0),
        (0x264, "<2B", 1, 0),
        (0x26C, "<5I", 10, *[7680] * 4),
    )
    return header + (CODES.astype(int) + 32768).astype("<u2").tobytes()


def siglent_bin_v6():
    header = packed(108, (0, "<IHH32s", 6, 108, 0, b"SDS1002X-E"), (104, "<I", 1))
    waveform = packed(
        264,
        (4, "<IIHH16s", 264, 0, 0, 1, b"C1"),
        (104, "<d", INTERVAL_S),
        (176, "<dd", 128 - OFFSET / SCALE, SCALE),
        (248, "<QQ", COUNT, COUNT),
    )
    return header + waveform + (CODES + 128).astype("u1").tobytes()


def rs_header(acquisitions=1):
    values = {
        "SignalFormat": "eRS_SIGNAL_FORMAT_INT8BIT",
        "TraceType": "eRS_TRACE_TYPE_NORMAL",
        "Source": "eRS_SIGNAL_SOURCE_CH1_TR1",
        "MultiChannelExport": "eRS_ONOFF_OFF",
        "RecordLength": COUNT,
        "SignalRecordLength": COUNT,
        "SignalHardwareRecordLength": COUNT + 10,
        "LeadingSettlingSamples": 6,
        "NumberOfAcquisitions": acquisitions,
        "XStart": 0,
        "XStop": COUNT * INTERVAL_S,
        "NofQuantisationLevels": 253,
        "VerticalScale": SCALE * 25.3,
        "VerticalPosition": 1,
        "VerticalOffset": OFFSET + SCALE * 25.3,
    }
    props = "".join(f'<Prop Name="{k}" Value="{v}" StepFactor="10"/>\n' for k, v in values.items())
    return f'<?xml version="1.0"?>\n<Database SaveItemType="Data">\n{props}</Database>\n'.encode()


def rs_payload(acquisitions=1):
    samples = np.pad(CODES, (6, 4), constant_values=127).astype("i1").tobytes()
    return struct.pack("<II", 0, COUNT + 10) + samples * acquisitions


def picoscope_mat(version="4", values=VOLTS, **variables):
    content = io.BytesIO()
    variables = variables or {"Tstart": TIMES_S[0], "Tinterval": INTERVAL_S, "Length": COUNT}
    scipy.io.savemat(content, {**variables, "A": values.astype("f4")}, format=version)
    return content.getvalue()


def wav(width=2):
    content = io.BytesIO()
    codes = CODES.astype("<i4") * 256 ** (width - 1) + (128 if width == 1 else 0)
    with wave.open(content, "wb") as file:
        file.setparams((1, width, 500_000, COUNT, "NONE", ""))
        file.writeframes(codes.astype("<i4").view("u1").reshape(-1, 4)[:, :width].tobytes())
    return content.getvalue()


def npy(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


def sigmf_meta(captures=({"core:sample_start": 0},), datatype="ri16_be"):
    settings = {"core:datatype": datatype, "core:sample_rate": 500_000, "core:version": "1.2.0"}
    return json.dumps({"global": settings, "captures": captures, "annotations": []}).encode()


def prometheus(series=None):
    points = [[UNIX_START_S + 30 * n, str(watts)] for n, watts in enumerate(WATTS)]
    common = {"__name__": "DCGM_FI_DEV_POWER_USAGE", "Hostname": "node7"}
    result = [
        {"metric": {**common, **labels}, "values": values}
        for labels, values in (series(points) if series else _each_gpu(points))
    ]
    reply = {"status": "success", "data": {"resultType": "matrix", "result": result}}
    return json.dumps(reply).encode()


def _each_gpu(points):
    return [({"gpu": str(gpu), "UUID": f"GPU-0000000{gpu}"}, points) for gpu in range(2)]


def scope_text(header, row="{t:.6e},{v:.4f}"):
    rows = (row.format(n=n, t=t, us=t * 1e6, v=v, mv=v * 1e3) for n, (t, v) in _numbered(VOLTS))
    return "\n".join([header, *rows, ""]).lstrip("\n").encode()


def _numbered(values):
    return enumerate(zip(TIMES_S, values, strict=True))


def with_reading(content, row, cell):
    """A two-column text with one row's reading replaced."""
    lines = content.decode().splitlines()
    lines[row - COUNT] = f"{lines[row - COUNT].split(',')[0]},{cell}"
    return "\n".join([*lines, ""])


def tek_side_csv():
    settings = [f"Record Length,{COUNT}", "Sample Interval,2e-6", "Source,CH1", "Vertical Units,V"]
    settings += [","] * COUNT
    rows = (f"{settings[n]},,  {t:.12f},  {v:.5f}," for n, (t, v) in _numbered(VOLTS))
    return "\n".join([*rows, ""]).encode()


def log_text(header, row, gpus=1, step_s=0.1, repeat_header=False):
    """A row for each GPU at each time. GPU n draws the signal plus n watts, n ms after GPU 0."""
    lines = [header] if header else []
    for n, watts in enumerate(WATTS):
        lines += [header] if repeat_header and n == COUNT // 2 else []
        for gpu in range(gpus):
            seconds = n * step_s + gpu / 1000
            moment = START + timedelta(seconds=seconds)
            smi = f"{moment:%Y/%m/%d %H:%M:%S.%f}"[:-3]
            fields = {"at": moment, "smi": smi, "s": seconds, "unix": UNIX_START_S + seconds}
            lines.append(row.format(n=n, gpu=gpu, w=watts + gpu, mw=watts * 1e3, **fields))
    return "\n".join([*lines, ""]).encode()


def powersensor3(lost_s=0.0):
    header = "marker time dt_micro device_timestamp current2 voltage2 power2 power_total"
    # Rows reach the host in bunches, so its times say little about single rows.
    rows = (
        f"S {12 + n // 8 * 4e-4 + lost_s * (n >= 32):.6g} 3 {(900 + 50 * n) % 1024} "
        f"{watts / 12:.4f} 12 {watts} {watts}"
        for n, watts in enumerate(WATTS)
    )
    return "\n".join([header, *rows, ""]).encode()


@dataclass(frozen=True)
class Sample:
    """A file, and what its first analysed channel must hold."""

    format: str
    content: bytes
    values: np.ndarray = field(default_factory=lambda: VOLTS)
    unit: str = "V"
    rate_hz: float = 1 / INTERVAL_S
    traces: int = 1
    needs_rate: bool = False
    name: str = "capture.dat"
    beside: dict[str, bytes] = field(default_factory=dict)

    def write(self, folder, content=None):
        for name, data in self.beside.items():
            (folder / name).write_bytes(data)
        (folder / self.name).write_bytes(self.content if content is None else content)
        return folder / self.name


def _log(kind, header, row, gpus=1, step_s=0.1, **settings):
    content = log_text(header, row, gpus, step_s, settings.pop("repeat_header", False))
    return Sample(kind, content, WATTS, "W", 1 / step_s, gpus, **settings)


BINARIES = {
    "tek-isf": Sample("tek_isf", tek_isf()),
    "tek-isf-lsb": Sample("tek_isf", tek_isf(order="LSB")),
    "tek-wfm": Sample("tek_wfm", tek_wfm()),
    "tek-wfm-big-endian": Sample("tek_wfm", tek_wfm(order=">")),
    "lecroy": Sample("lecroy_trc", lecroy_trc()),
    "lecroy-big-endian-padded": Sample("lecroy_trc", lecroy_trc(">", padding=9)),
    "keysight": Sample("keysight_bin", keysight_bin()),
    "keysight-long-header": Sample("keysight_bin", keysight_bin(b"AG03", header_bytes=148)),
    "keysight-h5": Sample("keysight_h5", keysight_h5()),
    "rigol-mso": Sample("rigol_bin", keysight_bin(b"RG01")),
    "rigol-dho": Sample("rigol_bin", keysight_bin(b"RG03")),
    "siglent-v1": Sample("siglent_bin", siglent_bin(1)),
    "siglent-v4": Sample("siglent_bin", siglent_bin(4)),
    "siglent-v6": Sample("siglent_bin", siglent_bin_v6()),
    "rs-header": Sample("rs_bin", rs_header(), name="a.bin", beside={"a.Wfm.bin": rs_payload()}),
    "rs-payload": Sample("rs_bin", rs_payload(), name="a.Wfm.bin", beside={"a.bin": rs_header()}),
    "pico-v4": Sample("picoscope_mat", picoscope_mat()),
    "pico-v5": Sample("picoscope_mat", picoscope_mat("5")),
    "pico-time-array": Sample("picoscope_mat", picoscope_mat(T=TIMES_S)),
    **{f"wav-{8 * n}": Sample("wav", wav(n), CODES / 128, "") for n in (1, 2, 3, 4)},
    "npy": Sample("npy", npy(VOLTS.astype(">f4")), unit="", needs_rate=True),
    "sigmf": Sample(
        "sigmf",
        sigmf_meta(),
        CODES,
        "",
        name="a.sigmf-meta",
        beside={"a.sigmf-data": CODES.astype(">i2").tobytes()},
    ),
    "prometheus": Sample("prometheus", prometheus(), WATTS, "W", 1 / 30, traces=2),
}

_TEK = f"Model,MSO58\n\nSample Interval,2e-6\nRecord Length,{COUNT}\nVertical Units,A\n,\nTIME,CH1"
_SIGLENT = f"Record Length,Analog:{COUNT}\nVertical Units,CH1:V,,\nSource,CH1\nSecond,Value"
_INFINIIUM = f",Channel 1\nRevision:,0\nPoints:,{COUNT}\nXInc:,2e-6\nYUnits:,Volt\nData:,"
_LECROY = f"LECROYWR64Xi,1,Waveform\nSegments,1,SegmentSize,{COUNT}\nSegment,TrigTime,Since\n"
_RIGOL = "X,CH1,Start,Increment,\nSequence,Volt,-4.000000e-05,2.000000e-06"
_SMI = "timestamp, index, power.draw [W], power.limit [W], utilization.gpu [%]"
_DMON = "#Date       Time        gpu   pwr gtemp mtemp\n#YYYYMMDD   HH:MM:SS    Idx     W   C   C"

TEXTS = {
    "tek": Sample("tek_csv", scope_text(_TEK), unit="A"),
    "tek-side": Sample("tek_csv", tek_side_csv()),
    "keysight-csv": Sample("keysight_csv", scope_text("x-axis,1\nsecond,Volt")),
    "infiniium": Sample("keysight_csv", scope_text(_INFINIIUM)),
    "infiniium-no-time": Sample("keysight_csv", scope_text(_INFINIIUM, ",{v:.4f}")),
    "rigol-increment": Sample("rigol_csv", scope_text(_RIGOL, "{n},{v:.2e},")),
    "rigol-time": Sample("rigol_csv", scope_text("Time(s),CH1V")),
    "rigol-tinc": Sample("rigol_csv", scope_text("CH1V,t0 =-4e-05, tInc = 2e-06,", "{v:.4e},,")),
    "siglent": Sample("siglent_csv", scope_text(_SIGLENT)),
    "lecroy-csv": Sample(
        "lecroy_csv", scope_text(_LECROY + "#1,14-Mar-2026 09:26:53,0\nTime,Ampl")
    ),
    "rs": Sample("rs_csv", scope_text("in s,C1 in V")),
    "rs-bare": Sample(
        "rs_csv",
        scope_text("", "{v:.4f}"),
        name="a.Wfm.csv",
        beside={"a.csv": b"Resolution:2e-006:\r\nRecordLength:60:\r\n"},
    ),
    "pico": Sample("picoscope_csv", scope_text("Time,Channel A\n(us),(mV)\n", "{us:.3f},{mv:.1f}")),
    "powersensor3": Sample("powersensor3", powersensor3(), WATTS, "W", 20_000),
    "smi": _log(
        "nvidia_smi", _SMI, "{smi}, {gpu}, {w:.2f} W, 700.00 W, 9 %", 2, repeat_header=True
    ),
    "smi-no-units": _log("nvidia_smi", _SMI, "{smi}, {gpu}, {w:.2f}, 700.00, 9", 2),
    "smi-no-header": _log("nvidia_smi", "", "{gpu}, {smi}, 700.00 W, {w:.2f} W, 41 MiB", 2),
    "smi-bare": _log("nvidia_smi", "", "{smi}, NVIDIA H100, 41, {w:.2f}"),
    "smi-no-index": _log("nvidia_smi", "timestamp, power.draw [W]", "{smi}, {w:.2f} W", 4),
    "smi-no-time": _log("nvidia_smi", "power.draw [W]", "{w:.2f} W", needs_rate=True),
    "dmon": _log(
        "nvidia_dmon", _DMON, " {at:%Y%m%d   %X}  {gpu}  {w}  41   -", 2, 1, repeat_header=True
    ),
    "dmon-no-time": _log(
        "nvidia_dmon", "# gpu   pwr  sm\n# Idx  W  %", "  {gpu}  {w}  9", 2, 1, needs_rate=True
    ),
    "dcgmi": _log(
        "dcgmi_dmon",
        "#Entity   TMPTR   POWER  \nID        C       W",
        "GPU {gpu}     41      {w:.3f}   \nGPU-I 1{gpu}  N/A     1.000",
        2,
        needs_rate=True,
        repeat_header=True,
    ),
    "long": _log("gpu_table", "timestamp,gpu,power_w,temp_c", "{unix:.3f},{gpu},{w},41", 3),
    "long-iso": _log("gpu_table", "time,host,gpu_id,power_w", "{at:%FT%T.%f}Z,n7,{gpu},{w}", 2),
    "wide": Sample(
        "gpu_table", log_text("time_s,gpu0_w,gpu1_w", "{s:.1f},{w},7{n}"), WATTS, "W", 10, 2
    ),
    "sensors": _log(
        "sensor_table",
        "time_s,sensor,value,unit",
        "{s:.1f},CPU Package,4{n},W\n{s:.1f},GPU Power,{w},W\n{s:.1f},GPU Load,{n},%",
    ),
    "codecarbon": _log(
        "codecarbon",
        "timestamp,duration,emissions,cpu_power,gpu_power,gpu_energy,gpu_count",
        "{at:%FT%T},{s},0.01,42.5,{w},0.5,1",
        step_s=15,
    ),
    "time-value": _log("table", "time_s,power_w", "{s:.3f},{w}"),
    "one-column": _log("table", "power_w", "{w}", needs_rate=True),
}

SAMPLES = BINARIES | TEXTS
