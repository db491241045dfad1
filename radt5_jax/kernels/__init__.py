"""Pure array functions, with no modules and no config."""
