"""The scientific programs, at the CPU scale, against what their physics or numerics must give."""

import itertools

import numpy as np
import pytest
import torch

from tracecap.workloads import PROGRAMS, Kind
from tracecap.workloads.catalogue.actions import Op
from tracecap.workloads.kernels import Precision
from tracecap.workloads.lab.programs import ProgramExecutor
from tracecap.workloads.playback import timeline_of


class Run:
    """A program that follows its own cycle."""

    def __init__(self, name):
        torch.manual_seed(0)
        self.stages = ProgramExecutor(name, torch.device("cpu"), lambda: None, tiny=True).stages
        cycle = [action for action in PROGRAMS[name].cycle if action.op is Op.STAGE]
        self._calls = itertools.cycle(
            [action.stage for action in cycle for _ in range(int(action.amount))]
        )

    def results(self, stage, count=1):
        """Go on until `stage` has been called `count` times."""
        found = []
        while len(found) < count:
            result = self.stages[name := next(self._calls)]()
            if name == stage:
                found.append(result)
        return found


def test_the_salt_has_madelungs_energy_and_keeps_its_total_as_it_melts():
    run = Run("molecular_dynamics")
    first = run.stages["report"]()
    assert first["coulomb"] == pytest.approx(-1.747565 / (2 * 1.1), rel=1e-3)
    run.results("mesh", 40)
    last = run.stages["report"]()
    assert last["coulomb"] > first["coulomb"] + 0.05
    assert abs(sum(last.values()) - sum(first.values())) < 0.01


def test_the_beams_are_unstable_and_keep_their_charge_momentum_and_energy():
    run = Run("particle_in_cell")
    run.results("solve")
    first = run.stages["report"]()
    (last,) = run.results("report")
    assert last["field"] > 5 * first["field"]
    assert abs(last["charge"]) < 1e-6
    torch.testing.assert_close(last["momentum"], first["momentum"])
    gained, lost = last["field"] - first["field"], first["kinetic"] - last["kinetic"]
    assert gained / lost == pytest.approx(1, rel=0.15)


def test_the_critical_sphere_just_multiplies_its_neutrons_by_one():
    generations = Run("neutron_transport").results("bank", 16)
    assert generations[0] > 1.2  # they start at the centre, where few leak
    assert np.mean(generations[8:]) == pytest.approx(1, abs=0.005)


def test_turbulence_stays_incompressible_and_balances_its_energy():
    stages = Run("turbulence").stages
    seen = [stages["statistics"]()]
    for _ in range(20):
        stages["advance"]()
        seen.append(stages["statistics"]())
    change = seen[-1]["spectrum"].sum() - seen[0]["spectrum"].sum()
    assert change == pytest.approx(np.trapezoid([each["gain"] for each in seen]), rel=0.01)
    assert seen[-1]["divergence"] < 1e-6
    assert seen[0]["spectrum"][4] == 0 < seen[-1]["spectrum"][4]  # the cascade


def test_the_channel_keeps_its_mass_and_settles_to_poiseuilles_parabola():
    density, along, *_ = Run("lattice_boltzmann").results("snapshot", 3)[-1]
    assert density.mean() == pytest.approx(1, abs=1e-4)
    height = (np.arange(10) + 0.5) / 10
    assert along[0, :, 0].numpy() == pytest.approx(0.05 * 4 * height * (1 - height), rel=0.02)


def test_every_v_cycle_cuts_the_residual_fourfold():
    residuals = np.array([1, *Run("multigrid").results("residual", 10)])
    assert max(residuals[1:] / residuals[:-1]) < 0.25


def test_the_factorisation_solves_its_system_in_a_third_of_n_cubed_flops():
    assert max(Run("cholesky").results("solve", 2)) < 1e-12
    kernels = timeline_of("programs").kernels("cholesky/factor")
    products = kernels[kernels.kind == Kind.MATMUL]
    assert products.flops.sum() == pytest.approx(32768**3 / 3, rel=0.06)
    assert set(products.precision) == {Precision.DOUBLE}


def test_the_field_becomes_self_consistent_and_keeps_its_electrons():
    run = Run("scf")
    first, *_, last = run.results("mix", 15)
    assert last["change"] < 1e-3 * first["change"]
    assert last["electrons"] == pytest.approx(16)
    assert run.stages["diagonalise"]().max() < 0  # every band is bound


def test_the_reconstruction_approaches_the_object():
    run = Run("tomography")
    run.results("backproject", 6)
    after_one_pass = run.stages["save"]()
    assert run.results("save")[0] < min(0.15, after_one_pass / 2)
