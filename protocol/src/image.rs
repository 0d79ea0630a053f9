//! The names of container images, and the patterns with which an operator limits them.

use crate::text::checked_text;

const DEFAULT_REGISTRY: &str = "docker.io";

checked_text!(
    /// The name of a container image, such as `python:3.12`.
    ImageName,
    "an image name such as `python:3.12` or `ghcr.io/team/tools@sha256:…`",
    |text| is_image_text(text) && !text.contains('*')
);

checked_text!(
    /// The images that a team may use. A name without a tag allows all its tags, and a final `*`
    /// stands for any text.
    ImagePattern,
    "an image name, which may end in `*`",
    |text| text == "*" || is_image_text(text) && !text.trim_end_matches('*').contains('*')
);

/// The name becomes part of the path of a request to Docker, so no part may be `.` or `..`.
fn is_image_text(text: &str) -> bool {
    let starts_well = |part: &str| part.starts_with(|first: char| first.is_ascii_alphanumeric());
    text.len() <= 512
        && text.split('/').all(|part| part == "*" || starts_well(part))
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-/:@*".contains(&byte))
}

impl ImageName {
    /// Returns true if the patterns allow this image. An empty list allows all images.
    pub fn is_allowed_by(&self, patterns: &[ImagePattern]) -> bool {
        patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(self))
    }

    /// Returns the name with the tag `latest`, unless it has a tag or a digest.
    pub fn with_tag(&self) -> String {
        if has_tag(self.as_str()) {
            self.to_string()
        } else {
            format!("{self}:latest")
        }
    }

    /// Returns the message for an image that `patterns` do not allow.
    pub fn refusal(&self, patterns: &[ImagePattern]) -> String {
        let allowed = Vec::from_iter(patterns.iter().map(ImagePattern::as_str)).join(", ");
        format!(
            "this team may not use the image {self}; use one of {allowed}, or have an operator add \
             it with `zeroshot team set --images`"
        )
    }
}

impl ImagePattern {
    fn matches(&self, image: &ImageName) -> bool {
        let image = fully_qualified(&image.with_tag());
        let pattern = fully_qualified(self.as_str());
        if let Some(prefix) = pattern.strip_suffix('*') {
            return self.as_str() == "*" || image.starts_with(prefix);
        }
        // A digest overrides a tag, so `name:tag@digest` may be any version of the image.
        let version = image.strip_prefix(&pattern);
        version
            .is_some_and(|version| version.is_empty() || !has_tag(&pattern) && is_version(version))
    }
}

fn is_version(text: &str) -> bool {
    text.starts_with([':', '@']) && !text.contains('/')
}

fn has_tag(name: &str) -> bool {
    let last_part = name.rsplit('/').next().unwrap_or_default();
    last_part.contains([':', '@'])
}

/// Adds the registry and the namespace that Docker assumes.
fn fully_qualified(name: &str) -> String {
    let name = name.strip_prefix("docker.io/").unwrap_or(name);
    match name.split_once('/') {
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => name.into(),
        Some(_) => format!("{DEFAULT_REGISTRY}/{name}"),
        None => format!("{DEFAULT_REGISTRY}/library/{name}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_allows_only_the_images_that_it_names() {
        for (pattern, image, expected) in [
            ("python", "python:3.12", true),
            ("python", "docker.io/library/python", true),
            ("python", "python-evil:3", false),
            ("python", "python:5000/evil", false),
            ("python:3.12", "python:3.12", true),
            ("python:3.12", "python:3.12-slim", false),
            ("python:3.12", "python:3.12@sha256:00", false),
            ("python:3*", "python:3.12-slim", true),
            ("python*", "python.example/evil", false),
            ("ghcr.io/team/*", "ghcr.io/team/tools:1", true),
            ("ghcr.io/team/*", "ghcr.io/team-b/tools:1", false),
            ("*", "ghcr.io/any/thing", true),
        ] {
            let is_allowed = ImageName::known(image).is_allowed_by(&[ImagePattern::known(pattern)]);
            assert_eq!(is_allowed, expected, "{pattern} {image}");
        }
    }

    #[test]
    fn a_name_cannot_change_the_path_of_a_request() {
        for invalid in ["", "../containers", "a/../b", "a?b", "-a", "a b", "a*"] {
            assert!(invalid.parse::<ImageName>().is_err(), "{invalid}");
        }
    }
}
