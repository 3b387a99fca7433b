//! Masking secrets again when a part is read, for recordings that are older than a rule.

use super::catalog::Catalog;
use crate::model::{Id, WHOLE_ARGUMENTS};
use crate::secrets::{Masking, mask_command, mask_name, mask_text, rewrite};

impl Catalog {
    /// For when all definitions are in, since only a later one tells that a string is a command.
    pub(crate) fn mask_secrets(&mut self) {
        if !Masking::of(&self.run).is_on {
            return self.warnings.push(format!(
                "the recording was made with `{WHOLE_ARGUMENTS}`, so no secret is masked in it or in what is made from it"
            ));
        }
        let mut is_command = vec![false; self.strings.len()];
        self.processes
            .iter()
            .filter_map(|process| process.command)
            .for_each(|id| is_command[id.index()] = true);
        for (text, is_command) in std::mem::take(&mut self.strings).iter().zip(is_command) {
            self.strings.push(if is_command { mask_command(text) } else { mask_name(text) });
        }
        rewrite(&mut self.run.command, mask_command);
        self.modules.iter_mut().for_each(|module| rewrite(&mut module.path, mask_name));
        self.warnings.iter_mut().for_each(|warning| rewrite(warning, mask_text));
        let visits = self.experiments.iter_mut().flat_map(|experiment| &mut experiment.progress);
        visits.for_each(|visits| rewrite(&mut visits.point, mask_name));
    }
}
