import pytest
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint


@pytest.fixture
def trainer(device, tmp_path):
    def trainer(epochs, *callbacks, **options):
        options = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False} | options
        options |= {"accelerator": device.type, "devices": 1, "default_root_dir": tmp_path}
        saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
        return Trainer(max_epochs=epochs, callbacks=list(callbacks), enable_checkpointing=saves, **options)

    return trainer


@pytest.fixture
def reloaded(trainer, tmp_path):
    """A module after one epoch on the batches, and what a checkpoint of it gives back."""

    def reloaded(module, batches, **options):
        run = trainer(1)
        run.fit(module, batches)
        run.save_checkpoint(tmp_path / "reloaded.ckpt")
        return type(module).load_from_checkpoint(tmp_path / "reloaded.ckpt", "cpu", weights_only=True, **options)

    return reloaded
