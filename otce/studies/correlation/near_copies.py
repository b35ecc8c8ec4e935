"""The near copies in each domain of a study."""

from dataclasses import dataclass, field, replace
from typing import Any

from otce.data.dataset import ImageSet
from otce.data.near_copies import NearCopies, find_near_copies
from otce.data.splits import Split
from otce.models.feature_cache import FeatureCache
from otce.report.near_copies import examples
from otce.schema.run import GROUP
from otce.schema.study import StudyConfig
from otce.store.cache import Cache
from otce.studies.near_copies import is_leaked, leak_note
from otce.studies.sources import head_hits


@dataclass
class DomainCopies:
    """Groups each domain's near copies as it is read, and remembers them for the report."""

    config: StudyConfig
    cache: Cache
    found: dict[str, NearCopies] = field(default_factory=dict)

    def grouped(self, name: str, images: ImageSet) -> ImageSet:
        """The domain with its groups, and notes on them."""
        # Each rendered letter is drawn on its own.
        if self.config.data.rendered and name not in self.config.data.datasets:
            return images
        copies = self.found[name] = find_near_copies(images, self.cache, self.config.near_copies)
        return replace(copies.images, notes=(*images.notes, *copies.notes()))

    def pooled(self, name: str, images: ImageSet) -> ImageSet:
        """A domain that is about to be split again, with the groups that crossed its given split joined."""
        if name not in self.found or not self.found[name].originals or self.config.near_copies != GROUP:
            return images
        return find_near_copies(images, self.cache).images

    def leak_notes(self, domain: Split) -> list[str]:
        """A sentence on the domain's test images that have a near copy in training, if there are any."""
        if not (leaked := sum(self._leaked(domain))):
            return []
        return [f"{domain.name}: {leaked} of the {len(domain.test)} test images have a near copy across the split."]

    def source_notes(self, domain: Split, source: FeatureCache) -> list[str]:
        """A sentence on the accuracy of the domain's source without those."""
        if not any(leaked := self._leaked(domain)):
            return []
        notes = leak_note(head_hits(source, domain.test, domain.name), leaked, "Its own accuracy")
        return [f"The source {domain.name}: {note[0].lower()}{note[1:]}" for note in notes]

    def examples(self) -> dict[str, list[dict[str, Any]]]:
        """Each domain's pictures."""
        return {name: examples(copies, self.cache) for name, copies in self.found.items()}

    def _leaked(self, domain: Split) -> list[bool]:
        return is_leaked(domain.test, self.found[domain.name].leaked(domain)) if domain.name in self.found else []
