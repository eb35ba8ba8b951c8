use h5mount::allocator::{self, Allocator};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> std::process::ExitCode {
    allocator::configure();
    h5mount::cli::main(std::env::args_os().collect()).into()
}
