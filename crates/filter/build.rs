fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["dispatcher.proto", "envoy_metadata.proto"], ["proto"])?;
    prost_build::Config::new()
        .bytes(["."])
        // Lower crates use these types too, so they define them.
        .extern_path(".toolshed.v1.Caller", "::toolshed_policy::caller::Caller")
        .extern_path(".toolshed.v1.Era", "::toolshed_mcp::wire::Era")
        .extern_path(".toolshed.v1.TraceContext", "::toolshed_mcp::wire::TraceContext")
        // These hold secrets or arguments, which must never be printed.
        .skip_debug(["CallRequest", "Admitted", "CatalogueRequest", "CallRequest.verdict"])
        .compile_fds(files)?;
    Ok(())
}
