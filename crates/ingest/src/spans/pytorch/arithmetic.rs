//! How many operations a matrix product, a convolution or attention takes, from its arguments.

use std::fmt;

pub struct Tensor {
    pub element: &'static str,
    pub element_bytes: u64,
    pub sizes: Vec<u64>,
}

/// Each list is in the order of the operator's signature. An argument that is `None` is in no list.
#[derive(Default)]
pub struct Arguments {
    pub tensors: Vec<Tensor>,
    pub integers: Vec<Vec<u64>>,
    pub flags: Vec<bool>,
}

pub struct Work {
    pub operations: u64,
    pub bytes: u64,
    pub element: &'static str,
    /// The other arguments that these figures depend on, in words.
    pub options: Vec<String>,
}

fn listed(numbers: &[u64]) -> String {
    format!("[{}]", Vec::from_iter(numbers.iter().map(|&number| (number as i64).to_string())).join(","))
}

impl fmt::Display for Tensor {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        write!(output, "{}{}", self.element, listed(&self.sizes))
    }
}

fn product<'a>(factors: impl IntoIterator<Item = &'a u64>) -> Option<u64> {
    factors.into_iter().try_fold(1u64, |product, &factor| product.checked_mul(factor))
}

/// The bytes of all the tensors, and of `results` more elements like the first factor's.
fn work_of(arguments: &Arguments, factor: &Tensor, multiplications: u64, results: u64) -> Option<Work> {
    let mut each =
        arguments.tensors.iter().map(|tensor| product(tensor.sizes.iter().chain([&tensor.element_bytes])));
    let bytes =
        each.try_fold(results.checked_mul(factor.element_bytes)?, |sum, bytes| sum.checked_add(bytes?))?;
    Some(Work {
        operations: multiplications.checked_mul(2)?,
        bytes,
        element: factor.element,
        options: Vec::new(),
    })
}

fn matrix_product(arguments: &Arguments, first: usize) -> Option<Work> {
    let [left, right, ..] = arguments.tensors.get(first..)? else { return None };
    let ((inner, outer), columns) = (left.sizes.split_last()?, right.sizes.last()?);
    let results = product(outer.iter().chain([columns]))?;
    work_of(arguments, left, results.checked_mul(*inner)?, results)
}

fn convolution(arguments: &Arguments) -> Option<Work> {
    let ([input, weight, ..], [stride, padding, dilation, ..]) =
        (&arguments.tensors[..], &arguments.integers[..])
    else {
        return None;
    };
    let (is_transposed, batch) = (*arguments.flags.first()?, input.sizes.first()?);
    let (extents, kernel) = (input.sizes.get(2..)?, weight.sizes.get(2..)?);
    let output = |(axis, (&extent, &kernel)): (usize, (&u64, &u64))| {
        let [stride, padding, dilation] =
            [stride, padding, dilation].map(|all| all.get(axis).or(all.first()).copied());
        let (reach, border) =
            (dilation?.checked_mul(kernel.checked_sub(1)?)?.checked_add(1)?, padding?.checked_mul(2)?);
        match is_transposed {
            true => extent.checked_sub(1)?.checked_mul(stride?)?.checked_add(reach)?.checked_sub(border),
            false => extent.checked_add(border)?.checked_sub(reach)?.checked_div(stride?)?.checked_add(1),
        }
    };
    let outputs = extents.iter().zip(kernel).enumerate().map(output).collect::<Option<Vec<_>>>()?;
    // Each weight is used once for each place of the output, or of the input if the convolution is transposed.
    let (places, channels) = match is_transposed {
        true => (extents, weight.sizes[1].checked_mul(*arguments.integers.last()?.first()?)?),
        false => (&outputs[..], weight.sizes[0]),
    };
    let multiplications = product(places.iter().chain(&weight.sizes).chain([batch]))?;
    let work =
        work_of(arguments, input, multiplications, product(outputs.iter().chain([batch, &channels]))?)?;
    let options = [("stride", stride, 1), ("padding", padding, 0), ("dilation", dilation, 1)];
    let unusual = options.into_iter().filter(|(_, values, usual)| values.iter().any(|value| value != usual));
    let options = unusual.map(|(name, values, _)| format!("{name}={}", listed(values)));
    Some(Work { options: options.chain(is_transposed.then(|| "transposed".into())).collect(), ..work })
}

/// The gradients of the input and of the weights each take as much as the forward pass.
fn convolution_backward(arguments: &Arguments) -> Option<Work> {
    let ([gradient, input, weight], &[is_transposed, of_input, of_weight, _]) =
        (&arguments.tensors[..], &arguments.flags[..])
    else {
        return None;
    };
    let places = if is_transposed { input } else { gradient }.sizes.get(2..)?;
    let passes = u64::from(of_input) + u64::from(of_weight);
    let multiplications = product(places.iter().chain(&weight.sizes).chain([input.sizes.first()?, &passes]))?;
    let results = (product(&input.sizes)? * u64::from(of_input))
        .checked_add(product(&weight.sizes)? * u64::from(of_weight))?;
    let left_out = [(of_input, "no gradient of the input"), (of_weight, "no gradient of the weights")];
    let options =
        left_out.into_iter().filter(|(is_wanted, _)| !is_wanted).map(|(_, words)| words.into()).collect();
    Some(Work { options, ..work_of(arguments, input, multiplications, results)? })
}

/// The forward pass has two products. The backward pass has four, and computes the scores again.
fn attention(arguments: &Arguments, is_backward: bool) -> Option<Work> {
    let [query, key, value, ..] = arguments.tensors.get(usize::from(is_backward)..)? else { return None };
    let ((&width, rows), &[.., keys, _], &value_width) =
        (query.sizes.split_last()?, &key.sizes[..], value.sizes.last()?)
    else {
        return None;
    };
    let is_causal = *if is_backward { arguments.flags.last() } else { arguments.flags.first() }?;
    // A causal mask leaves half of a square of scores.
    let scores = product(rows.iter().chain([&keys]))? >> u8::from(is_causal && rows.last() == Some(&keys));
    let (per_score, results) = match is_backward {
        true => (
            width.checked_mul(3)?.checked_add(value_width.checked_mul(2)?)?,
            [query, key, value].iter().try_fold(0u64, |sum, own| sum.checked_add(product(&own.sizes)?))?,
        ),
        false => (width.checked_add(value_width)?, product(rows.iter().chain([&value_width]))?),
    };
    let options = Vec::from_iter(is_causal.then(|| "causal".into()));
    Some(Work { options, ..work_of(arguments, query, scores.checked_mul(per_score)?, results)? })
}

/// None for any other operator. An operator that only calls one of these, such as `aten::linear`, has none of its own.
pub fn work(operator: &str, arguments: &Arguments) -> Option<Work> {
    match operator.strip_prefix("aten::")? {
        "mm" | "bmm" | "_scaled_mm" | "_int_mm" => matrix_product(arguments, 0),
        "addmm" | "baddbmm" | "_addmm_activation" => matrix_product(arguments, 1),
        "convolution" => convolution(arguments),
        "convolution_backward" => convolution_backward(arguments),
        "scaled_dot_product_attention" => attention(arguments, false),
        name if name.starts_with("_scaled_dot_product_") && name.ends_with("_backward") => {
            attention(arguments, true)
        }
        _ => None,
    }
}
