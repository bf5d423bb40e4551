"""What the inputs that hold labels are called."""

import re

_LABEL = re.compile(r"(.*_)?(labels?|targets?)|y_true|ground_truth|gt", re.IGNORECASE)


def names_a_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(name))
