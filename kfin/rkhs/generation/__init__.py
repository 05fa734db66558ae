"""The kernel generator, the steps that restore its law, and how well they do."""
