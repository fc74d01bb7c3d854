"""What `hatch_build.py` puts in the wheel besides the package's source."""
