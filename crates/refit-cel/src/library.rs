//! The quantities and semantic versions that Kubernetes adds to CEL.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use cel::extractors::This;
use cel::objects::Opaque;
use cel::{Context, DeclarationError, Env, ExecutionError, Value, extensions};

/// Gives the amount in thousandths.
pub(crate) type ParseQuantity = fn(&str) -> Option<i128>;

type Outcome<T> = Result<T, ExecutionError>;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(extensions::strings).expect("its names are free");
    Arc::new(env)
});

#[derive(Debug, PartialEq, Eq)]
struct Quantity(i128);

impl Opaque for Quantity {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.Quantity"
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Version(semver::Version);

impl Opaque for Version {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.Semver"
    }
}

pub(crate) fn quantity(millis: i128) -> Value {
    Value::Opaque(Arc::new(Quantity(millis)))
}

/// Build metadata takes no part in comparisons, so it is dropped.
pub(crate) fn version(text: &str) -> Outcome<Value> {
    let version = semver::Version::parse(text).map_err(|error| ExecutionError::function_error("semver", error))?;
    Ok(Value::Opaque(Arc::new(Version(semver::Version { build: semver::BuildMetadata::EMPTY, ..version }))))
}

pub(crate) fn context(parse_quantity: ParseQuantity) -> Context<'static, 'static> {
    let mut context = Context::with_env(ENV.clone());
    add_functions(&mut context, parse_quantity).expect("their names are free");
    context
}

fn add_functions(context: &mut Context, parse: ParseQuantity) -> Result<(), DeclarationError> {
    context.add_function("quantity", move |text: Arc<String>| {
        parse(&text).map(quantity).ok_or_else(|| ExecutionError::function_error("quantity", "not a quantity"))
    })?;
    context.add_function("isQuantity", move |text: Arc<String>| parse(&text).is_some())?;
    context.add_function("asInteger", |This(this): This<Value>| {
        let Quantity(millis) = inner(&this)?;
        let whole = i64::try_from(millis / 1000).ok().filter(|_| millis % 1000 == 0);
        whole.ok_or_else(|| ExecutionError::function_error("asInteger", "not an integer"))
    })?;

    context.add_function("semver", |text: Arc<String>| version(&text))?;
    context.add_function("isSemver", |text: Arc<String>| version(&text).is_ok())?;
    for (index, name) in ["major", "minor", "patch"].into_iter().enumerate() {
        context.add_function(name, move |This(this): This<Value>| {
            inner(&this).map(|Version(version)| [version.major, version.minor, version.patch][index] as i64)
        })?;
    }

    context.add_function("compareTo", |This(a): This<Value>, b: Value| compare(&a, &b).map(|order| order as i64))?;
    context.add_function("isLessThan", |This(a): This<Value>, b: Value| compare(&a, &b).map(Ordering::is_lt))?;
    context.add_function("isGreaterThan", |This(a): This<Value>, b: Value| compare(&a, &b).map(Ordering::is_gt))
}

fn inner<T: Opaque>(value: &Value) -> Outcome<&T> {
    let inner = match value {
        Value::Opaque(opaque) => opaque.downcast_ref(),
        _ => None,
    };
    inner.ok_or_else(|| ExecutionError::UnexpectedType {
        got: value.type_of().to_string(),
        want: "a quantity or a version".into(),
    })
}

fn compare(a: &Value, b: &Value) -> Outcome<Ordering> {
    match inner(a) {
        Ok(Quantity(a)) => Ok(a.cmp(&inner::<Quantity>(b)?.0)),
        Err(_) => Ok(inner::<Version>(a)?.0.cmp(&inner::<Version>(b)?.0)),
    }
}
