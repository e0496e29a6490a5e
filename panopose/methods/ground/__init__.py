"""Ground-relative pose with homography fitting (Muller and Smith, WACV 2023)."""
