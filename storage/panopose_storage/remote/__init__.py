"""What an object store needs beyond a disk: patience, leases, and copies of growing files."""
