"""The benchmark: `data` makes the files, `rows` says what races, `race` times it, `report` prints it."""
