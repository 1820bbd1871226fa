import json
from itertools import islice

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import retinad
from retinad.cli.train import train
from retinad.errors import RetinadError, UsageError
from retinad.models.session import open_session
from retinad.simulate.oct import oct_volume

torch = pytest.importorskip("torch", reason="training needs torch: pip install '.[train]'")

from retinad.models.training import export, loop, losses, networks  # noqa: E402
from retinad.models.training.cone_scenes import ConeScenes  # noqa: E402
from retinad.models.training.examples import batches  # noqa: E402
from retinad.models.training.muon import orthogonalise  # noqa: E402


def run_train(*arguments):
    app = typer.Typer()
    app.command()(train)
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def same_weights(first, second):
    return all(map(torch.equal, first.network.parameters(), second.network.parameters()))


def test_a_resumed_run_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_STEPS", 2)
    plan = loop.Plan(steps=4, learning_rate=0.002, caution=5)
    whole = loop.Training(plan, tmp_path / "whole")
    list(whole.run())
    stopped = loop.Training(plan, tmp_path / "stopped")
    list(islice(stopped.run(), 3))
    resumed = loop.Training(plan, tmp_path / "stopped")
    assert len(list(resumed.run())) == 2
    assert same_weights(whole, resumed)
    assert not same_weights(whole, stopped)
    with pytest.raises(UsageError, match="other options"):
        loop.Training(loop.Plan(steps=4, learning_rate=0.002, caution=5, seed=1), tmp_path / "stopped")


def test_a_batch_depends_only_on_the_seed_and_the_step():
    scenes = ConeScenes(0.5, None, "local", seed=0)
    *earlier, whole = batches(scenes, range(500), 1, "cpu", processes=0)  # the pool has been renewed by then
    assert torch.equal(whole, next(batches(scenes, range(499, 500), 1, "cpu", processes=1)))
    assert not any(torch.equal(whole, batch) for batch in earlier[:100])


def test_training_lowers_the_loss(tmp_path):
    plan = loop.Plan(network="fei2017", recipe="paper", steps=30, learning_rate=0.01, caution=0)
    history = list(loop.Training(plan, tmp_path / "checkpoint").run())
    assert np.mean(history[-5:]) < 0.3 * np.mean(history[:5])


def test_the_command_tunes_the_shipped_model_for_a_rig(tmp_path):
    model = tmp_path / "models" / "rig.onnx"
    rig = ["--wavelength-nm", 850, "--pupil-mm", 7, "--pixel-um", 0.8]
    result = run_train("-o", model, "--steps", 2, "--start-from", "default", *rig)
    assert "step 2 of 2" in result.stderr
    assert list(model.parent.iterdir()) == [model]
    metadata = open_session(str(model), "cpu").runtime.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["training"])["rig"] == {"wavelength_nm": 850, "pupil_mm": 7, "pixel_um": 0.8}
    assert b"retinad" not in model.read_bytes()  # as any path to the source would hold
    frames = np.random.default_rng(0).random((1, 37, 53))
    tuned, shipped = (retinad.restore(frames, "ao-cnn", model=name) for name in (str(model), "default"))
    assert 0 < np.abs(tuned - shipped).max() < 0.1


def test_the_command_trains_a_network_for_oct(tmp_path):
    model, volume = str(tmp_path / "oct.onnx"), np.stack(list(oct_volume(3, 90, 130)))
    run_train("-o", model, "--network", "oct", "--steps", 2, "--start-from", "oct")
    tuned, shipped = (retinad.restore(volume, "oct-cnn", model=name) for name in (model, "default"))
    assert 0 < np.abs(tuned - shipped).max() < 2


def test_fading_a_shadow_costs_more_than_as_much_noise():
    truth = torch.zeros(1, 32, 64)
    truth[..., 10::16] = -8
    noise = torch.randn(truth.shape, generator=torch.Generator().manual_seed(0))
    faded, noisy = truth / 2, truth + noise * (truth / 2).square().mean().sqrt() / noise.square().mean().sqrt()
    costs = [
        losses.anatomy_loss(restored, truth, 0 * truth, losses.Emphasis(0, 2, 0)) for restored in (truth, noisy, faded)
    ]
    assert costs[0] == 0
    assert costs[2] > costs[1] + 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--pixel-um", 1], "all three"),
        (["--wavelength-nm", 0.79, "--pupil-mm", 6, "--pixel-um", 1], "units"),
        (["--recipe", "mine"], "recipe"),
        (["--network", "oct", "--recipe", "paper"], "for the AO networks"),
        (["--steps", 0], "steps"),
        (["--device", "gpu"], "use cpu, or cuda"),
        (["--start-from", "fei2017"], "another network"),
        (["-o", "model.pt"], "ends in .onnx"),
    ],
)
def test_the_command_names_a_wrong_option(tmp_path, options, cause):
    with pytest.raises(UsageError, match=cause):
        run_train("-o", tmp_path / "model.onnx", *options)


def test_a_damaged_checkpoint_is_named(tmp_path):
    (tmp_path / "model.checkpoint").write_text("half a file")
    with pytest.raises(RetinadError, match="not a checkpoint"):
        run_train("-o", tmp_path / "model.onnx")


def test_an_export_that_differs_from_torch_is_not_kept(tmp_path):
    class Untraceable(networks.Fei2017):
        def forward(self, frames):
            return super().forward(frames) + float(frames.mean())

    with pytest.raises(RetinadError, match="differs"):
        export.export(Untraceable(), tmp_path / "model.onnx", "{}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("architecture", [networks.GatedUNet, networks.Fei2017, networks.PilotCorrector])
def test_no_output_looks_further_than_the_margin(architecture):
    frames = torch.rand(
        1, architecture.channels, 32, 640, generator=torch.Generator().manual_seed(0), requires_grad=True
    )
    restored = architecture()(frames)
    border = (640 - restored.shape[-1]) // 2
    restored[..., 304 - border : 336 - border].sum().backward()  # tiles meet on multiples of 16
    seen = frames.grad[0].abs().sum((0, 1)).nonzero()
    assert max(304 - seen.min(), seen.max() - 335) == architecture.usage.margin


def test_only_in_a_gap_does_a_faint_bump_cost_more_than_a_dip():
    rows, columns = np.indices((1, 1, 24, 24))[2:] - 12
    bump = torch.tensor(0.1 * np.exp(-(rows**2 + columns**2) / 6))
    gaps = torch.tensor(9.0 * (np.hypot(rows, columns) < 3))
    peak, flat, dip = (losses.bumps_in_gaps(image, gaps) for image in (2 * bump, 0 * bump, -2 * bump))
    assert peak > flat > dip
    assert losses.bumps_in_gaps(bump, 0 * gaps) == 0


def test_orthogonalising_evens_out_the_singular_values():
    matrix = torch.randn(40, 12, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, 1.5, 12)
    values = torch.linalg.svdvals(orthogonalise(matrix))
    assert 0.6 < values.min() < values.max() < 1.3
