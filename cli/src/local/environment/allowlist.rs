//! The variables that a local run takes from the user's shell.
//!
//! This is an allowlist, because any other variable may hold a secret. It leaves out variables that
//! would make a copy of the project use the original's files, such as `CARGO_TARGET_DIR`.

/// The variable that names the file of certificate authorities for Git and forges.
pub const GIT_CA_VARIABLE: &str = "ZEROSHOT_GIT_CA";

/// The names of each group, separated by white space. A `*` stands for any text.
const NAMES: [&str; 14] = [
    // The session and the locale.
    "HOME PATH USER LOGNAME SHELL TMPDIR TZ LANG LANGUAGE LC_* LOCALE_ARCHIVE XDG_*
     DBUS_SESSION_BUS_ADDRESS",
    // The agent CLIs.
    "CLAUDE_CONFIG_DIR CODEX_HOME COPILOT_HOME PI_CODING_AGENT_DIR",
    // The network. The proxies' own addresses are not stored, and are passed by the controller.
    "no_proxy NO_PROXY SSH_AUTH_SOCK GIT_SSH GIT_SSH_COMMAND GIT_SSH_VARIANT SSL_CERT_*
     NODE_USE_ENV_PROXY NODE_USE_SYSTEM_CA UV_NATIVE_TLS",
    // Containers.
    "DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY CONTAINER_HOST",
    // Managers of several languages' versions.
    "ASDF_DIR ASDF_DATA_DIR ASDF_CONFIG_FILE ASDF_*_VERSION MISE_DATA_DIR MISE_CACHE_DIR
     MISE_CONFIG_DIR MISE_TRUSTED_CONFIG_PATHS MISE_*_VERSION SDKMAN_DIR NIX_PATH NIX_PROFILES
     HOMEBREW_PREFIX HOMEBREW_CELLAR",
    // C and C++.
    "CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH
     LD_LIBRARY_PATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH CCACHE_DIR VCPKG_ROOT CONAN_HOME CUDA_HOME
     LIBCLANG_PATH OPENSSL_DIR",
    // Rust.
    "CARGO_HOME CARGO_NET_GIT_FETCH_WITH_CLI RUSTUP_HOME RUSTUP_TOOLCHAIN RUSTUP_DIST_SERVER
     RUSTFLAGS",
    // Go.
    "GOPATH GOROOT GOBIN GOCACHE GOMODCACHE GOFLAGS GOTOOLCHAIN GOPROXY GONOPROXY GOPRIVATE GOSUMDB
     GONOSUMDB GOENV_ROOT GOENV_VERSION CGO_ENABLED",
    // The JVM and Android.
    "JAVA_HOME JAVA_OPTS JAVA_TOOL_OPTIONS JENV_ROOT JENV_VERSION M2_HOME MAVEN_HOME MAVEN_OPTS
     GRADLE_HOME GRADLE_USER_HOME GRADLE_OPTS ANDROID_HOME ANDROID_SDK_ROOT ANDROID_NDK_HOME",
    // Python.
    "VIRTUAL_ENV CONDA_PREFIX CONDA_DEFAULT_ENV CONDA_EXE MAMBA_ROOT_PREFIX PYENV_ROOT PYENV_VERSION
     PIPX_HOME POETRY_HOME PIP_CACHE_DIR PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_CACHE_DIR
     UV_PYTHON_INSTALL_DIR UV_DEFAULT_INDEX UV_INDEX_URL",
    // JavaScript.
    "NODE_PATH NVM_DIR NVM_BIN FNM_DIR NODENV_ROOT NODENV_VERSION VOLTA_HOME PNPM_HOME COREPACK_HOME
     BUN_INSTALL DENO_DIR NPM_CONFIG_PREFIX NPM_CONFIG_REGISTRY npm_config_registry
     PLAYWRIGHT_BROWSERS_PATH",
    // Ruby.
    "GEM_HOME GEM_PATH RBENV_ROOT RBENV_VERSION rvm_path",
    // Other languages.
    "DOTNET_ROOT NUGET_PACKAGES COMPOSER_HOME PERL5LIB MIX_HOME HEX_HOME PUB_CACHE FLUTTER_ROOT
     STACK_ROOT CABAL_DIR OPAM_SWITCH_PREFIX",
    // Zeroshot's own settings.
    "ZEROSHOT_IDLE_TIMEOUT ZEROSHOT_PARK_LIMIT ZEROSHOT_DELIVERY_TIMEOUT ZEROSHOT_CHECK_GRACE
     ZEROSHOT_HOOK_TIMEOUT ZEROSHOT_SERVICE_TIMEOUT ZEROSHOT_MAX_LOG_MIB ZEROSHOT_MAX_CACHE_MIB
     ZEROSHOT_IMAGE ZEROSHOT_IMAGE_BASE",
];

/// The variables that name one file or directory.
const PATHS: [&str; 3] = [
    // Certificate authorities.
    "SSL_CERT_FILE NIX_SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE AWS_CA_BUNDLE PIP_CERT
     NODE_EXTRA_CA_CERTS NPM_CONFIG_CAFILE DENO_CERT CARGO_HTTP_CAINFO GIT_SSL_CAINFO GIT_SSL_CAPATH
     GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "ZEROSHOT_CONFIG ZEROSHOT_CONFIG_DIR ZEROSHOT_ADAPTERS ZEROSHOT_PRICES",
    GIT_CA_VARIABLE,
];

pub fn contains(name: &str) -> bool {
    is_listed(&NAMES, name) || is_path(name)
}

pub fn is_path(name: &str) -> bool {
    is_listed(&PATHS, name)
}

fn is_listed(groups: &[&str], name: &str) -> bool {
    let mut entries = groups.iter().flat_map(|group| group.split_whitespace());
    entries.any(|entry| match entry.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == entry,
    })
}
