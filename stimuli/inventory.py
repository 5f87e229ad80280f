"""What `latent-probes photos` shows. It goes to the terminal alone, and so may name files."""

from __future__ import annotations

from collections import Counter, defaultdict

from latent_probes.errors import listed
from latent_probes.stimuli.albums import Album, Entry
from latent_probes.stimuli.copies import Copies
from latent_probes.stimuli.galleries import photo_gallery
from latent_probes.stimuli.images import Photo

_MOST_SHOWN = 10


def inventory(album: Album, *, size: int | None, seed: int) -> list[str]:
    """What a run would say, and then the smallest classes, the copies and the files that were passed over."""
    photos = list({entry.key: entry for entry in album.entries}.values())
    if size is None:
        album.digests.scan(entry.photo for entry in photos)
    gallery = photo_gallery(album, size=size, seed=seed)
    lines = [
        *gallery.notes,
        f"A run would use {len(gallery.queries):,} queries and a gallery of {len(gallery.photos):,}.",
    ]
    if album.labelled:
        sizes = sorted(Counter(entry.label for entry in photos).items(), key=lambda pair: pair[::-1])
        lines.append(f"Smallest classes: {', '.join(f'{label!r} ({count:,})' for label, count in sizes[:5])}.")
    else:
        lines.append(
            "Without labels, a run needs --probe-changes or --probe-twins. To give labels, put each class in its own "
            "folder, or list the photos in a table with the columns path and label."
        )
    lines += _copies(album, photos)
    return lines + _list("Files passed over", [str(file) for file in album.passed_over])


def _copies(album: Album, photos: list[Entry]) -> list[str]:
    opened = [entry for entry in photos if album.digests.knows(entry.photo)]
    identities, alike = Copies.of(album).identities(entry.photo for entry in opened), defaultdict(list)
    for entry in opened:
        alike[identities[entry.photo]].append(entry.photo.path if isinstance(entry.photo, Photo) else entry.row)
    title = "Copies" if len(opened) == len(photos) else f"Copies among the {len(opened):,} photos sampled"
    return _list(title, [listed(names) for names in alike.values() if len(names) > 1])


def _list(title: str, items: list[str]) -> list[str]:
    if not items:
        return [f"{title}: none."]
    rest = [f"and {len(items) - _MOST_SHOWN:,} more"] * (len(items) > _MOST_SHOWN)
    return [f"{title}:", *(f"  {item}" for item in items[:_MOST_SHOWN] + rest)]
