import pytest
import torch

from otce.errors import InputError
from otce.training.learning_rate import measured_rate
from support.commands import configure_finetune
from support.images import make_source

CPU = torch.device("cpu")


def test_the_rate_follows_the_scale_of_the_weights_and_changes_none():
    """Without biases, a ReLU network with a tenth of the weights moves as far in a tenth of the step."""
    source, rates = make_source("lenet"), []
    for name, weight in source.backbone.named_parameters():
        if name.endswith("bias"):
            weight.requires_grad_(False).zero_()
    for _ in range(2):
        for weight in source.backbone.parameters():
            weight.data /= 10
        before = source.key()
        rates.append(measured_rate(source, CPU))
        assert source.key() == before
    assert rates[0] == pytest.approx(10 * rates[1], rel=0.15)
    assert measured_rate(source.requires_grad_(False), CPU) > 0


@pytest.mark.parametrize("setting", ["finetune.learning_rate=null", "head.retuned=true"])
def test_a_benchmark_refuses_what_is_for_ones_own_images(setting):
    with pytest.raises(InputError, match="your own images"):
        configure_finetune(f"recipes.otce_finetune.{setting}")
