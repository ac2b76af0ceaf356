//! How bad a finding is.

super::named! {
    /// How bad a finding is, from least to most.
    pub enum Level {
        /// Slightly off: logged.
        Info = "info",
        /// Clearly off: logged, and worth a person's look.
        Warning = "warning",
        /// Out of control: the breaker trips.
        Critical = "critical",
    }
}
