"""Small pictures of a user's images, for a page."""

import base64
import io

from otce.data.dataset import Sample
from otce.store.cache import Cache

_PICTURE_SIDE = 96


def pictured(sample: Sample, caption: str, cache: Cache) -> dict[str, str]:
    """One image as `pictures.html` shows it."""
    stage = cache.stage("images", _picture)
    if (picture := stage.read(sample.fingerprint)) is None:
        stage.write(sample.fingerprint, picture := _picture(sample))
    return {"caption": caption, "picture": picture}


def _picture(sample: Sample) -> str:
    image, buffer = sample.open().copy(), io.BytesIO()
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    image.info.clear()  # The page is shared, and a file's comment is not for it.
    image.save(buffer, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
