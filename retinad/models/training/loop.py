"""The training loop: seeded, and resumable to the same weights."""

import pickle
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import onnx
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn.functional import l1_loss, mse_loss

from retinad.errors import RetinadError, UsageError
from retinad.models.session import find_model
from retinad.models.training.b_scans import BScanScenes
from retinad.models.training.cone_scenes import ConeScenes
from retinad.models.training.examples import SIDE, Scenes, batches
from retinad.models.training.losses import Emphasis, anatomy_loss, bumps_in_gaps, centre
from retinad.models.training.muon import Muon
from retinad.models.training.networks import Fei2017, GatedUNet, Network, PilotCorrector
from retinad.settings import Settings
from retinad.simulate.optics import Rig
from retinad.store.durable import partial_path, rename

CHECKPOINT_STEPS = 250
_WARM_UP_STEPS = 100
_DECAY_SHARE = 0.8  # of the steps, over which the learning rate falls to 0
_WEIGHT_DECAY = 0.03
_EMPHASIS = Emphasis(precious=4, shadows=1.2, detail=0.1)


class Plan(Settings):
    """All that decides the weights. It is stored in the checkpoint and in the ONNX file."""

    network: Literal["default", "fei2017", "oct"] = "default"
    recipe: Literal["default", "paper"] = "default"
    paper_share: float = Field(0.12, ge=0, le=1)  # of the default recipe's scenes
    steps: PositiveInt
    batch: int = Field(8, ge=1, le=1024)
    seed: NonNegativeInt = 0
    learning_rate: PositiveFloat
    caution: NonNegativeFloat  # the weight of `bumps_in_gaps`
    rig: Rig | None = None
    start_from: str | None = None

    @model_validator(mode="after")
    def _optics_are_for_ao(self) -> "Plan":
        if self.network == "oct" and (self.rig or self.recipe != "default"):
            raise ValueError("a rig and a recipe are for the AO networks, and not for oct")
        return self


class _Course(NamedTuple):
    network: Callable[[], Network]
    scenes: Callable[[Network, Plan], Scenes]
    loss: Callable[[Network, Plan, Tensor], Tensor]  # of a batch


def _cone_scenes(network: Network, plan: Plan) -> Scenes:
    return ConeScenes(
        1 if plan.recipe == "paper" else plan.paper_share, plan.rig, network.usage.normalisation, plan.seed
    )


def _cone_loss(
    error: Callable[[Tensor, Tensor], Tensor], side: int, network: Network, plan: Plan, batch: Tensor
) -> Tensor:
    frames, ideals, gaps = batch[:, :, None, :side, :side].swapaxes(0, 1).contiguous()
    restored = network(frames)
    loss = error(restored, centre(ideals, restored))
    return loss + plan.caution * bumps_in_gaps(restored, gaps) if gaps.any() else loss


def _b_scan_loss(network: Network, _: Plan, batch: Tensor) -> Tensor:
    pilot, deviation, truth, precious = batch[:, network.channels :].unbind(1)
    return anatomy_loss(pilot + deviation * network(batch[:, : network.channels])[:, 0], truth, precious, _EMPHASIS)


_COURSES = {
    "default": _Course(GatedUNet, _cone_scenes, partial(_cone_loss, l1_loss, SIDE)),
    "fei2017": _Course(Fei2017, _cone_scenes, partial(_cone_loss, mse_loss, 56)),
    "oct": _Course(PilotCorrector, lambda _, plan: BScanScenes(plan.seed), _b_scan_loss),
}


def _load_weights(network: Network, model: str) -> None:
    path = find_model(model)
    try:
        arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
        network.load_state_dict({name: torch.tensor(arrays[name]) for name in network.state_dict()})
    except Exception:  # protobuf, onnx and torch each refuse a foreign file in their own way
        raise UsageError(f"cannot start from {model}: retinad train did not make it, or for another network") from None


class Training:
    """One run. If `checkpoint` exists, the run goes on from there."""

    def __init__(self, plan: Plan, checkpoint: Path, threads: int = 1, device: str = "cpu") -> None:
        self._plan, self._checkpoint, self._course = plan, checkpoint, _COURSES[plan.network]
        if device != "cpu" and not (device == "cuda" and torch.cuda.is_available()):
            raise UsageError(f"device {device!r} is not available: use cpu, or cuda with a torch that finds a GPU")
        self._device, self._simulators = device, 0 if device == "cpu" else threads
        torch.set_num_threads(threads if device == "cpu" else 1)
        torch.manual_seed(plan.seed)
        self.network = self._course.network()
        if plan.start_from:
            _load_weights(self.network, plan.start_from)
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        weights = list(self.network.parameters())
        self._optimisers = [
            Muon([weight for weight in weights if weight.ndim > 1], plan.learning_rate, _WEIGHT_DECAY),
            torch.optim.Adam([weight for weight in weights if weight.ndim == 1], plan.learning_rate, fused=True),
        ]
        self.step = 0
        if checkpoint.exists():
            self._resume()

    def _resume(self) -> None:
        try:
            state = torch.load(self._checkpoint, self._device, weights_only=True)
            plan = state["plan"]
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError):
            raise RetinadError(f"{self._checkpoint} is not a checkpoint; delete it to start afresh") from None
        if plan != self._plan.model_dump_json():
            raise UsageError(f"{self._checkpoint} is of a run with other options, {plan}; delete it to start afresh")
        self.step = state["step"]
        self.network.load_state_dict(state["network"])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)

    def _save(self) -> None:
        state = {
            "plan": self._plan.model_dump_json(),
            "step": self.step,
            "network": self.network.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
        }
        with partial_path(self._checkpoint).open("wb") as file:
            torch.save(state, file)
        rename(partial_path(self._checkpoint), self._checkpoint)

    def _learning_rate(self) -> float:
        left = 1 - self.step / self._plan.steps
        return self._plan.learning_rate * min((self.step + 1) / _WARM_UP_STEPS, 1, left / _DECAY_SHARE)

    def run(self) -> Iterator[float]:
        """Take the steps that remain, and yield the loss of each."""
        plan, course = self._plan, self._course
        scenes = course.scenes(self.network, plan)
        for batch in batches(scenes, range(self.step, plan.steps), plan.batch, self._device, self._simulators):
            loss = course.loss(self.network, plan, batch)
            if not loss.isfinite():
                raise RetinadError(f"the training diverged at step {self.step}; try a lower learning rate")
            loss.backward()
            for optimiser in self._optimisers:
                optimiser.param_groups[0]["lr"] = self._learning_rate()
                optimiser.step()
                optimiser.zero_grad()
            self.step += 1
            if self.step % CHECKPOINT_STEPS == 0 or self.step == plan.steps:
                self._save()
            yield loss.item()
