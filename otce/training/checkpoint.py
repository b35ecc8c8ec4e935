"""Lets a long fit go on from its last saved epoch."""

import time
from pathlib import Path

from lightning import Callback, LightningModule, Trainer

from otce.store.keys import file_digest
from otce.store.sharing import make_folder, share

SECONDS_BETWEEN = 30.0


class Checkpoint(Callback):
    """Keeps one file in `folder`, named by its digest so that a damaged one is never read."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.saved_at = folder, time.time()

    def latest(self) -> Path | None:
        return next((path for path in sorted(self.folder.glob("*.ckpt")) if path.stem == file_digest(path)), None)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.strategy.broadcast(time.time() - self.saved_at >= SECONDS_BETWEEN):
            return
        make_folder(self.folder)
        trainer.save_checkpoint(new := self.folder / "new", weights_only=False)
        if trainer.is_global_zero:
            kept = new.replace(self.folder / f"{file_digest(new)}.ckpt")
            share(kept)
            for old in set(self.folder.iterdir()) - {kept}:
                old.unlink()
        self.saved_at = time.time()
