"""What only drives are scored on."""
