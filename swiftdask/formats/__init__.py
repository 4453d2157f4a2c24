"""Tables and tensor files, in and out."""
