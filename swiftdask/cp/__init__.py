"""The CP model: its products with a tensor, its calibration, and what it says in the data's units."""
