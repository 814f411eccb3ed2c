"""A site that uses every feature of the release, and runs unchanged on the released code and on ours."""
