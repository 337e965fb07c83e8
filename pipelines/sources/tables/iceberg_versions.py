"""This chooses the current one among an Iceberg folder's metadata files. Only a catalog knows for certain."""

import re

from rlprep.errors import InputError, excerpt, listing
from rlprep.storage import Folder

METADATA_FILE = re.compile(r"(?:v|(?=\d{5}))(\d+)([-.][^/]*)?\.metadata\.json(\.gz)?")
_HINT = "version-hint.text"


def current_metadata(root: str) -> tuple[str, list[str]]:
    """Return the file that the version hint names, or else the highest-numbered one, with notices of any doubt."""
    folder = Folder(f"{root}/metadata")
    names = folder.entries()
    numbers = {name: int(match[1]) for name in names if (match := METADATA_FILE.fullmatch(name))}
    highest = max(numbers.values())
    remedy = f"To read another, give it as the path, as in {folder.locate(max(numbers, key=numbers.__getitem__))}"
    if _HINT in names:
        hint = folder.read(_HINT).decode(errors="replace").strip().rpartition("/")[2]
        found = [name for name in numbers if hint in (name, name.partition(".")[0], str(numbers[name]))]
        found = [name for name in found if name.startswith("v")] or found
        if not found:
            raise InputError(
                f"{folder.locate(_HINT)} says {excerpt(hint)}, and the Iceberg table has no such metadata file.\n"
                "Correct it, or give the current metadata file as the path."
            )
    else:
        found = [name for name in numbers if numbers[name] == highest]
    if len(found) > 1:
        raise InputError(
            f"the Iceberg table {root} has several metadata files of one number: {listing(found, 5)}.\n"
            "Ask its catalog which is current, and give that file as the path."
        )
    notices = []
    if _HINT not in names:
        notices = [
            f"the Iceberg table {root} has no version hint, so it is read at its highest-numbered metadata file, "
            f"{found[0]}. If its catalog names another, give that file as the path"
        ]
    elif numbers[found[0]] < highest:
        notices = [f"the version hint of {root} names {found[0]}, though there are later metadata files. {remedy}"]
    return folder.locate(found[0]), notices
