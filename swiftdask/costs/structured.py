"""Moved."""

from swiftdask.costs.distances import ArcCost as ArcCost
from swiftdask.costs.distances import PointCost as PointCost
from swiftdask.costs.distances import UniformCost as UniformCost
