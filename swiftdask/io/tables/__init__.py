"""The one reader of tables, which `reader` describes."""
