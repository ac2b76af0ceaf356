//! What a sandbox may use: the limits that its profile declares, and the default guards of the host.
