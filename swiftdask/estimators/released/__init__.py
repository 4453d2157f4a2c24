"""All that the files of released formats need, so that they keep their meaning.

Each module has one subject, and chooses what to do by the format version of the archive that is read.
"""
