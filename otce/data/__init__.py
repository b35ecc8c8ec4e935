"""One type for labelled images, its splits, tasks and episodes, and the one augmentation."""
