"""Keep together the parameters that a docstring describes together, as in ``max_iter, tol``.

Griffe would repeat the description for each, under the first one's type and default.
"""

from itertools import groupby

import griffe


class GroupParameters(griffe.Extension):
    """List each description once. The signature above it shows the defaults."""

    def on_object(self, *, obj, **_):
        for section in obj.docstring.parsed if obj.docstring else ():
            if section.kind is griffe.DocstringSectionKind.parameters:
                section.value = [
                    griffe.DocstringParameter(", ".join(each.name for each in group), description=text)
                    for text, group in groupby(section.value, lambda each: each.description)
                ]
