//! What runs sandboxes: how they are found, and how they are paused, resumed and killed.
