"""What every other part stands on: operators, tracers, graphs, trees, errors and config."""
