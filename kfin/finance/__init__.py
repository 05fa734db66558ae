"""Finance on plain arrays, for what two applications need."""
