import pytest
import torch

from otce.data.augment import augmented
from otce.schema.phase import AugmentConfig


def views(image, count=300, seed=0, **settings):
    return augmented(image.expand(count, 3, -1, -1), AugmentConfig(**settings), seed)


def spot_positions(**settings):
    """Where a spot 12 px right of the centre lands, as complex numbers."""
    axis = torch.arange(64) - 31.5
    weights = views(torch.exp(-((axis - 12) ** 2 + axis[:, None] ** 2) / 4), **settings)[:, 0]
    return (weights * (axis + 1j * axis[:, None])).sum((1, 2)) / weights.sum((1, 2))


def test_a_flip_is_the_exact_mirror_about_half_the_time():
    image = torch.rand(16, 16)
    found = views(image, flip=True)[:, 0]
    same, mirrored = ((found - expected).abs().amax((1, 2)) < 1e-5 for expected in (image, image.flip(1)))
    assert (same ^ mirrored).all()
    assert 0.4 < mirrored.float().mean() < 0.6


@pytest.mark.parametrize(
    ("settings", "measure", "low", "high"),
    [
        ({"rotation": 30}, lambda spots: spots.angle().rad2deg(), -30, 30),
        ({"rotation": 30}, lambda spots: spots.abs(), 12, 12),
        ({"shift": 0.125}, lambda spots: spots.imag, -8, 8),
        ({"zoom_out": 2}, lambda spots: spots.real, 6, 12),
    ],
)
def test_changes_fill_their_stated_range(settings, measure, low, high):
    values = measure(spot_positions(**settings))
    assert (float(values.min()), float(values.max())) == pytest.approx((low, high), abs=0.5)


def test_zooming_in_stays_inside_the_image():
    ramp = torch.linspace(0, 1, 32).expand(32, 32)
    # Past the edge, the border's value would repeat.
    assert (views(ramp, zoom_in=2)[..., 1:-1].diff() > 0).all()


def test_views_follow_from_the_seed_and_stay_in_range():
    image = torch.rand(12, 12)
    settings = {"rotation": 20, "shear": 0.2, "stretch": 1.3, "warp": 0.05, "colour": 0.5}
    kept, first = image.clone(), views(image, **settings)
    assert torch.equal(first, views(image, **settings))
    assert not torch.equal(first, views(image, seed=1, **settings))
    assert 0 <= first.min() < first.max() <= 1
    assert torch.equal(image, kept)


def test_a_ranks_share_of_a_batch_gets_the_views_that_it_gets_in_the_whole():
    images, config = torch.rand(6, 3, 8, 8), AugmentConfig(rotation=20, warp=0.05, colour=0.3, flip=True)
    shares = [augmented(part, config, 0, rank, 3) for rank, part in enumerate(images.chunk(3))]
    torch.testing.assert_close(torch.cat(shares), augmented(images, config, 0))
