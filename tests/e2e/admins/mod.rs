//! Running a node: units, packages, the live view, history and logs.
