"""The labelled sparse tensor and its blocks of fibres."""
