//! A rule's CEL, run within a budget. The budget counts loop steps, not time, so a busy machine changes no verdict.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicI64, Ordering::Relaxed},
};

use cel::{Context, Env, Program, Value};

use crate::value::expression;

const MOST_STEPS: i64 = 10_000;
/// What one rule may spend on one commit, beside what each event has for itself.
pub(super) const SHARED_STEPS: i64 = 50_000;
const OWN_STEPS: i64 = 32;

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

/// The expression must use the first of `variables`.
pub(super) fn parse(source: &str, variables: &[&str]) -> Result<Program, String> {
    let program = expression::compile(source).map_err(|cause| format!("it is not CEL: {cause:.300}"))?;
    let references = program.references();
    let is_unknown = |name: &&str| name.starts_with(char::is_alphabetic) && ENVIRONMENT.function(name).is_none();
    if let Some(name) = references.functions().into_iter().find(is_unknown) {
        return Err(format!("CEL has no function {name}"));
    } else if !references.has_variable(variables[0]) {
        return Err(format!("it doesn't use {0}; write a field as {0}.NAME", variables[0]));
    }
    Ok(program)
}

/// Takes the steps that it needs beyond its own from `shared_steps`. An error says why there is no verdict.
pub(super) fn holds(program: &Program, variables: &[(&str, &Value)], shared_steps: &mut i64) -> Result<bool, String> {
    let allowed = OWN_STEPS + MOST_STEPS.min(*shared_steps);
    let left = AtomicI64::new(allowed);
    let is_spent = || left.fetch_sub(1, Relaxed) <= 0;
    let mut scope = Context::with_env(ENVIRONMENT.clone());
    scope.set_interrupt(&is_spent);
    variables.iter().for_each(|(name, value)| scope.add_variable_from_value(*name, (*value).clone()));
    let result = program.execute(&scope);
    *shared_steps -= (allowed - left.load(Relaxed).max(0) - OWN_STEPS).max(0);
    match result {
        Ok(Value::Bool(truth)) => Ok(truth),
        Ok(_) => Err("it gives neither true nor false".into()),
        Err(cel::ExecutionError::Interrupted) => Err("it runs too long".into()),
        Err(error) => Err(error.to_string()),
    }
}
