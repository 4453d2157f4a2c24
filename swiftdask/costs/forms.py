"""Moved."""

from swiftdask.costs.base import Form as Form
from swiftdask.costs.resolve import cost_forms as cost_forms
