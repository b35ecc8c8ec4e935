"""A `pickle_module` for `torch.load` that builds tensors and containers, and passes over every other object.

Training checkpoints hold settings as objects, such as argparse's or OmegaConf's, for which torch's own safe reader
refuses the whole file. Here nothing that a file names is imported or called, apart from torch's makers of tensors.
"""

import pickle
from collections import OrderedDict
from typing import IO, Any, Self

import torch

_TENSOR_MAKERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter")


class PassedOver(dict[Any, Any]):
    """Stands in for any class or function. It keeps the items of a mapping, which may be tensors, and nothing else."""

    # torch asks this of a module's class in a file from before version 1.6.
    dump_patches = False

    def __new__(cls, *_args: Any, **_keywords: Any) -> Self:
        """Takes any arguments."""
        return super().__new__(cls)

    def _ignore(self, *_args: Any, **_keywords: Any) -> None:
        pass

    def __setstate__(self, _state: Any) -> None:
        pass

    __init__ = __call__ = append = extend = add = _ignore
    # It may stand for a key, such as a member of an Enum.
    __hash__ = object.__hash__  # type: ignore[assignment]


class Unpickler(pickle.Unpickler):
    """torch adds the reading of its storages."""

    def find_class(self, module: str, name: str) -> Any:
        """What stands for a name in the file."""
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in _TENSOR_MAKERS:
            # A file can set the attributes of what it is given, so it never gets torch's own function.
            return lambda *arguments: getattr(torch._utils, name)(*arguments)
        return PassedOver


def load(file: IO[bytes], **options: Any) -> Any:
    """For the header of a file from before torch 1.6, as MoCo's are."""
    return Unpickler(file, **options).load()
