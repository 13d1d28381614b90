// python minimise.py rosenbrock.rs
#[no_mangle]
pub unsafe extern "C" fn loss(x: *const f64, n: i32) -> f64 {
    std::slice::from_raw_parts(x, n as usize)
        .windows(2)
        .map(|pair| 100.0 * (pair[1] - pair[0].powi(2)).powi(2) + (1.0 - pair[0]).powi(2))
        .sum()
}
