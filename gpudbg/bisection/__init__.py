"""From a huge failing case to the smallest one. `search`, `sizes`, `oracle` and `rules` run nothing themselves."""
