//! Libraries that others built against MPICH give the same results on Rankwire.
