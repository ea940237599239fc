import pytest

from tracecap.workloads import parse_workload
from tracecap.workloads.catalogue.actions import Op
from tracecap.workloads.catalogue.schedule import schedule


def first_steps(workload, steps, seed=0):
    """The actions up to the end of some steps, on a device where each takes 50 ms."""
    actions, now_s = [], [0.0]
    for action in schedule(workload, seed, lambda: now_s[0]):
        actions.append(action)
        now_s[0] += action.amount if action.op is Op.PAUSE else 0.05
        steps -= bool(action.work)
        if not steps:
            return actions
    raise AssertionError("schedules are endless")


class TinyRun:
    """A workload at the CPU scale, stepped by hand."""

    def __init__(self, name):
        import torch

        from tracecap.workloads.lab.executor import ModelExecutor

        self.workload = parse_workload(name).shrunk()
        self.executor = ModelExecutor(self.workload, torch.device("cpu"), lambda: None, tiny=True)

    def perform(self, actions):
        for action in actions:
            self.executor.perform(action)
        return self

    def step(self, steps):
        return self.perform(first_steps(self.workload, steps))

    def weights(self):
        state = self.executor.module.state_dict()
        return {name: tensor.numpy().tobytes() for name, tensor in state.items()}

    def loss(self):
        """Over all the training data, with no dropout, so that only the weights move it."""
        import torch

        module, (batch, seq) = self.executor.module, (self.workload.batch, self.workload.seq)
        was_training = module.training
        module.eval()
        with torch.no_grad():
            batches = (self.executor.batches.take(n, batch, seq, labelled=True) for n in range(4))
            loss = sum(float(module(**each).loss) for each in batches) / 4
        module.train(was_training)
        return loss


@pytest.fixture(name="first_steps")
def first_steps_fixture():
    return first_steps


@pytest.fixture
def tiny_run():
    return TinyRun
