/// It backs the cache with huge pages and reuses freed buffers, and first touch of memory is dear.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    h5mount::cli::main(std::env::args_os().collect()).into()
}
