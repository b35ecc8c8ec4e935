"""The schema of every setting: dataclasses, free of torch. `--help` shows the first line of a field's docstring."""
