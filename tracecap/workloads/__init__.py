"""Reference workloads: one schedule, which PyTorch runs and the twin renders.

Only `lab`, `running` and a user's own module need torch.
"""

from tracecap.workloads.catalogue.families import FAMILIES, PAPER_FAMILIES
from tracecap.workloads.catalogue.names import catalogue, parse_workload, select
from tracecap.workloads.catalogue.programs import PROGRAMS
from tracecap.workloads.catalogue.spec import Workload, evasion, make_workload
from tracecap.workloads.catalogue.strategies import STRATEGIES
from tracecap.workloads.kernels import KernelBlock, Kernels, Kind, Precision
from tracecap.workloads.memory import check_fits, memory_needed_bytes
from tracecap.workloads.own.names import choose_workload, choose_workloads, revision
from tracecap.workloads.playback import blocks
