"""Entries for PLAXQUEUE["MIDDLEWARE"] that connect jobs to other packages."""
